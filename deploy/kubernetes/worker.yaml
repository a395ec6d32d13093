apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No `replicas`: autoscaling.yaml sets them.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: kernelgate-worker }
  template:
    metadata:
      labels: { app: kernelgate-worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Nodes of their own, with one kind of CPU: a checkpoint needs the features that it was made on.
      nodeSelector: { kernelgate/worker: "true" }
      tolerations:
        - { key: kernelgate/worker, operator: Exists, effect: NoSchedule }
      # SIGTERM drains a worker: cells get `drain_s`, and then every session is saved.
      terminationGracePeriodSeconds: 300
      containers:
        - name: worker
          image: kernelgate-complete
          args: [worker]
          envFrom:
            - configMapRef: { name: settings }
            - secretRef: { name: stores }
          ports:
            - { name: metrics, containerPort: 9100 }
          # Keeps a rollout from draining an old worker before the new one takes work.
          startupProbe:
            exec:
              command:
                - python3
                - -c
                - |
                  from urllib.request import ProxyHandler, build_opener
                  page = build_opener(ProxyHandler({})).open("http://127.0.0.1:9100").read()
                  assert b"\nkernelgate_workers 1" in page
            initialDelaySeconds: 10
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # Sandboxes get 75% of the memory limit.
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { memory: 16Gi }
          securityContext:
            privileged: true
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: kernelgate-worker }
