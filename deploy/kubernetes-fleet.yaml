# Three instances behind one Service, for many programs. Open writes and jobs are in PostgreSQL and limits in Redis,
# so any pod may go. Bring your own of both, build the image from the Dockerfile, and put in your two image names.
# The pods fit the Restricted Pod Security Standard. First make one CA for all, and the secrets:
#
#   OUTRIGGER_STATE_DIR=ca outrigger ca
#   kubectl create secret generic outrigger-ca --from-file=ca/ca.key
#   kubectl create configmap outrigger-bundle --from-file=ca/public/bundle.pem
#   kubectl create secret generic outrigger \
#     --from-literal=DATABASE_URL=postgresql://outrigger:PASSWORD@db.example.com/outrigger \
#     --from-literal=REDIS_URL=redis://redis.example.com:6379 \
#     --from-literal=OUTBOX_KEY="$(openssl rand -hex 32)" \
#     --from-literal=SHOP_PASSWORD="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrigger-fleet
data:
  outrigger.yaml: |
    server:
      listen: 0.0.0.0:3128
      admin: 0.0.0.0:9128 # for the probes and Prometheus; the Service leaves it out
      database: ${file:/outrigger-secrets/DATABASE_URL}
      redis: ${file:/outrigger-secrets/REDIS_URL}
      outbox_key: ${file:/outrigger-secrets/OUTBOX_KEY}
      ca: {cert: /outrigger-ca/ca.key, key: /outrigger-ca/ca.key} # that file holds both
    clients:
      shop: {password: "${file:/outrigger-secrets/SHOP_PASSWORD}"}
    hosts:
      api.example.com:
        rate_limit: 100/min # for all pods together
        routes:
          - {match: POST /orders, outbox: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outrigger
spec:
  replicas: 3
  selector:
    matchLabels: {app: outrigger}
  template:
    metadata:
      labels: {app: outrigger}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9128"}
    spec:
      terminationGracePeriodSeconds: 140 # the preStop, and then server.drain
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001 # so that the image's user may read the secrets
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: outrigger}
      containers:
        - name: outrigger
          image: outrigger:0.3.0
          args: [run]
          env:
            - {name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.yaml}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: admin, containerPort: 9128}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe: # it stays ready without the database, since reads go on
            httpGet: {path: /readyz, port: admin}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            # It serves until the Service sends it no new connection. It then finishes its calls, waiting ones too,
            # and sends kept-alive clients to the other pods. It exits as soon as the last has left.
            preStop:
              exec: {command: [sh, -c, "sleep 5; kill -USR1 1; sleep 100"]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 384Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/outrigger} # without subPath, which would never see a change
            - {name: secrets, mountPath: /outrigger-secrets, readOnly: true}
            - {name: ca, mountPath: /outrigger-ca, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - {name: config, configMap: {name: outrigger-fleet}}
        - {name: secrets, secret: {secretName: outrigger, defaultMode: 0440}}
        - {name: ca, secret: {secretName: outrigger-ca, defaultMode: 0440}}
        - {name: state, emptyDir: {}} # holds no open write and no job
---
apiVersion: v1
kind: Service
metadata:
  name: outrigger
spec:
  selector: {app: outrigger}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outrigger
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: outrigger}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: program
          image: shop:1.0
          env:
            - name: SHOP_PASSWORD # and no other of those secrets
              valueFrom:
                secretKeyRef: {name: outrigger, key: SHOP_PASSWORD}
            - {name: HTTP_PROXY, value: "http://shop:$(SHOP_PASSWORD)@outrigger:3128"}
            - {name: http_proxy, value: "$(HTTP_PROXY)"}
            - {name: HTTPS_PROXY, value: "$(HTTP_PROXY)"}
            - {name: https_proxy, value: "$(HTTP_PROXY)"}
            # The pod itself, the cluster's services and API server, and where the clouds' SDKs get credentials.
            # Google's for Node writes that name with a final dot.
            - name: NO_PROXY
              value: "localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.170.23,\
                fd00:ec2::254,fd00:ec2::23,metadata.google.internal,metadata.google.internal."
            - {name: no_proxy, value: "$(NO_PROXY)"}
            - {name: SSL_CERT_FILE, value: /outrigger-bundle/bundle.pem} # docs/clients.md has other clients' lines
            - {name: REQUESTS_CA_BUNDLE, value: /outrigger-bundle/bundle.pem}
          securityContext:
            runAsUser: 10002 # or the image's own user, if that is not root
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundle, mountPath: /outrigger-bundle, readOnly: true}
      volumes:
        - {name: bundle, configMap: {name: outrigger-bundle}} # holds no key
