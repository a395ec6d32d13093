apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app: kernelgate-gateway }
  template:
    metadata:
      labels: { app: kernelgate-gateway }
    spec:
      automountServiceAccountToken: false
      # A service named kernelgate would otherwise set KERNELGATE_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: kernelgate-gateway }
      containers:
        - name: gateway
          image: kernelgate
          args: [serve]
          envFrom:
            - configMapRef: { name: settings }
            - secretRef: { name: stores }
            - secretRef: { name: tokens }
          ports:
            - { name: http, containerPort: 8888 }
          # Not /healthz, which fails while no worker is alive. History must load even then.
          readinessProbe:
            tcpSocket: { port: http }
            periodSeconds: 5
          lifecycle:
            # Until the service has stopped sending requests here.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app: kernelgate-gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: kernelgate-gateway }
