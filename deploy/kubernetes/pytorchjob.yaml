# Trains examples/train.py through the masters, on one to four workers that may come and go.
# For Training Operator v1, which is deprecated. trainjob.yaml is for its successor.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: digits
spec:
  nprocPerNode: "1"
  elasticPolicy:
    rdzvBackend: c10d
    minReplicas: 1
    maxReplicas: 4
    maxRestarts: 100
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            fsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            # The operator looks for this name, and passes the elastic policy to torchrun.
            - name: pytorch
              image: registry.example/croupier-trainer:0.2.0
              command: [torchrun, examples/train.py, /data/digits, --epochs=30]
              env:
                - name: CROUPIER_ADDR
                  value: croupier-0.croupier:7070,croupier-1.croupier:7070
                - name: CROUPIER_TOKEN
                  valueFrom:
                    secretKeyRef:
                      name: croupier
                      key: token
                # Each new set of workers gets a fresh store, without the last set's addresses.
                - name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE
                  value: "1"
                # For the index cache.
                - name: HOME
                  value: /tmp
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              resources:
                requests:
                  cpu: "1"
                  memory: 2Gi
              volumeMounts:
                # At the masters' path. The checkpoint goes here too.
                - name: data
                  mountPath: /data
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: training-data
