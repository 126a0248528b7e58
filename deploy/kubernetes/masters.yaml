# Two masters that elect a leader through an etcd that you already run.
# See docs/operating/kubernetes.md.
apiVersion: v1
kind: Service
metadata:
  name: croupier
spec:
  # Each master gets a name of its own, so that a standby can send trainers to the leader.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: croupier
  ports:
    - name: croupier
      port: 7070
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: croupier
spec:
  serviceName: croupier
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: croupier
  template:
    metadata:
      labels:
        app.kubernetes.io/name: croupier
    spec:
      automountServiceAccountToken: false
      # Service links would add CROUPIER_* variables that are not ours.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: croupier
      containers:
        - name: master
          image: registry.example/croupier:0.2.0
          args:
            - master
            - --listen=0.0.0.0:7070
            - --advertise=$(POD_NAME).croupier.$(POD_NAMESPACE).svc:7070
            - --etcd=http://etcd:2379
            - --etcd-prefix=/croupier/$(POD_NAMESPACE)
            - --data-root=/data
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: CROUPIER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: croupier
                  key: token
          ports:
            - name: croupier
              containerPort: 7070
          livenessProbe:
            httpGet:
              path: /healthz
              port: croupier
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: croupier
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
              readOnly: true
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: training-data
            readOnly: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: croupier
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: croupier
