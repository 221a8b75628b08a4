# A TLS cluster for the dask-kubernetes operator. Put your own image's name in both places, and make the
# secrets first:
#   deploy/certificates.sh tls
#   kubectl create secret generic polyfuse-scheduler --from-file tls/scheduler
#   kubectl create secret generic polyfuse-worker --from-file tls/worker
#   kubectl create secret generic polyfuse-s3 --from-env-file s3.env    # AWS_ACCESS_KEY_ID and so on
# The operator's autoscaler cannot speak TLS, so set `replicas` yourself.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: polyfuse
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: scheduler
          image: registry.example/polyfuse:0.1.0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          env:
            # The operator expects a web port. Its only page is the health check.
            - { name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']" }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: polyfuse-scheduler }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: polyfuse
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: worker
          image: registry.example/polyfuse:0.1.0
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            # The operator's own value would start with tcp://.
            - { name: DASK_SCHEDULER_ADDRESS, value: "tls://polyfuse-scheduler:8786" }
          envFrom:
            - secretRef: { name: polyfuse-s3 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: polyfuse-worker }
