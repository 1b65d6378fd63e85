# Outrigger as a native sidecar (Kubernetes 1.29 and later): it is ready before the program starts, and stops
# after it. Build the image from the Dockerfile, and put in your own two image names.
# The pod fits the Restricted Pod Security Standard. The program never sees the API's key, and a new one
# takes effect with no restart:
#
#   kubectl create secret generic outrigger --from-literal=api-key=KEY
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrigger
data:
  outrigger.yaml: |
    server:
      admin: 0.0.0.0:9128 # for the probes and Prometheus; the proxy's own port stays on the pod's loopback
    hosts:
      api.example.com:
        rate_limit: 100/min # for each pod, unless server.redis is set
        headers:
          set: {X-Api-Key: "${file:/outrigger-secrets/api-key}"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: legacy-program
spec:
  selector:
    matchLabels: {app: legacy-program}
  template:
    metadata:
      labels: {app: legacy-program}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9128"}
    spec:
      terminationGracePeriodSeconds: 60 # the program's own time to stop, and then server.drain
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: outrigger-ca # the proxy makes its CA only once the file names a host, and the program needs it now
          image: outrigger:0.3.0
          args: [ca]
          env:
            - {name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.yaml}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 384Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/outrigger}
            - {name: secrets, mountPath: /outrigger-secrets, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: ca, mountPath: /state/public}
        - name: outrigger
          image: outrigger:0.3.0
          restartPolicy: Always
          args: [run]
          env:
            - {name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.yaml}
          ports:
            - {name: admin, containerPort: 9128}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 384Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/outrigger} # without subPath, which would never see a change
            - {name: secrets, mountPath: /outrigger-secrets, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: ca, mountPath: /state/public}
      containers:
        - name: program
          image: legacy-program:1.0
          env:
            - {name: HTTP_PROXY, value: "http://127.0.0.1:3128"}
            - {name: http_proxy, value: "http://127.0.0.1:3128"}
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:3128"}
            - {name: https_proxy, value: "http://127.0.0.1:3128"}
            # The pod itself, the cluster's services and API server, and where the clouds' SDKs get credentials.
            # Google's for Node writes that name with a final dot.
            - name: NO_PROXY
              value: "localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.170.23,\
                fd00:ec2::254,fd00:ec2::23,metadata.google.internal,metadata.google.internal."
            - {name: no_proxy, value: "$(NO_PROXY)"}
            - {name: SSL_CERT_FILE, value: /outrigger-ca/bundle.pem} # docs/clients.md has other clients' lines
            - {name: REQUESTS_CA_BUNDLE, value: /outrigger-ca/bundle.pem}
          securityContext:
            runAsUser: 10002 # or the image's own user, if that is not root
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /outrigger-ca, readOnly: true}
      volumes:
        - {name: config, configMap: {name: outrigger}}
        - {name: secrets, secret: {secretName: outrigger}} # mounted only in the proxy's containers
        - {name: state, emptyDir: {}} # the journal goes with the pod, so keep the journal_entry log lines, or see kubernetes-fleet.yaml
        - {name: ca, emptyDir: {}} # holds no key
