# Trains examples/train.py through the masters, under Kubeflow Trainer v2.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: croupier-torch
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    # Has the controller give torchrun its nodes and their addresses.
    torch: {}
  template:
    spec:
      # Ranks that step together restart together, from their checkpoint.
      failurePolicy:
        maxRestarts: 100
      replicatedJobs:
        # The controller looks for this label, and for a job and a container named node.
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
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
                    - name: node
                      image: registry.example/croupier-trainer:0.2.0
                      env:
                        - name: CROUPIER_ADDR
                          value: croupier-0.croupier:7070,croupier-1.croupier:7070
                        - name: CROUPIER_TOKEN
                          valueFrom:
                            secretKeyRef:
                              name: croupier
                              key: token
                        # For the index cache.
                        - name: HOME
                          value: /tmp
                      securityContext:
                        allowPrivilegeEscalation: false
                        capabilities:
                          drop: [ALL]
                      volumeMounts:
                        # At the masters' path. The checkpoint goes here too.
                        - name: data
                          mountPath: /data
                  volumes:
                    - name: data
                      persistentVolumeClaim:
                        claimName: training-data
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: digits
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: croupier-torch
  trainer:
    command: [torchrun, examples/train.py, /data/digits, --epochs=30]
    numNodes: 2
    numProcPerNode: 1
    resourcesPerNode:
      requests:
        cpu: "1"
        memory: 2Gi
