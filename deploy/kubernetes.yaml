apiVersion: apps/v1
kind: Deployment
metadata: {name: probity}
spec:
  replicas: 2
  selector:
    matchLabels: {app: probity}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: probity}
    spec:
      # Two 60 s deadlines: calls in flight at the signal, then those that arrive while draining.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: probity
          image: probity
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: probity}
          volumeMounts:
            - {name: config, mountPath: /etc/probity, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/probity}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Time for every node to stop sending connections here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: probity}
        - name: tmp
          emptyDir: {}
        # This volume is deleted with the pod, so the ledger must be in Redis, and a journal needs a PostgreSQL url.
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: probity}
spec:
  selector: {app: probity}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: probity}
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: probity}
