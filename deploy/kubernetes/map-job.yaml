# Embeds a corpus with examples/infer.py, on pods that may come and go.
apiVersion: batch/v1
kind: Job
metadata:
  name: embed
spec:
  # Without completions, the pods share the work, and each succeeds when all of it is done.
  parallelism: 4
  backoffLimit: 20
  podFailurePolicy:
    rules:
      # A preempted pod is replaced, and counts as no failure.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: embed
          image: registry.example/croupier-trainer:0.2.0
          command: [python, examples/infer.py, /data/corpus, /data/vectors, --workers=1]
          env:
            - name: CROUPIER_ADDR
              value: croupier-0.croupier:7070,croupier-1.croupier:7070
            - name: CROUPIER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: croupier
                  key: token
            # For the model's cache.
            - name: HOME
              value: /tmp
            # The node has more cores than the pod may use.
            - name: OMP_NUM_THREADS
              value: "2"
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
          volumeMounts:
            # At the masters' path.
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: training-data
