# Dask has no TLS here, so only the job's own pods may connect to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dboost
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dboost}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dboost}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dboost
data:
  job.toml: |
    scheduler = "tcp://dboost-scheduler:8786"

    [train]
    min_workers = 2
    worker_wait = 600
    data = "/job/train/"
    target = "y"
    n_estimators = 30
    checkpoint = "/job/checkpoint/"
    out = "/job/model.json"

    [predict]
    model = "/job/model.json"
    data = "/job/test/"
    out = "/job/predictions/"

    [report]
    model = "/job/model.json"
    data = "/job/test/"
    out = "/job/report.html"
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dboost
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: job
          image: &image registry.example/dboost:0.1.0
          args: [sh, -ec, "for step in train predict report; do dboost $step --config /config/job.toml; done"]
          env:
            # The operator starts this pod without waiting for the scheduler's.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
          resources: &small
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: job, mountPath: /job}
            - {name: config, mountPath: /config}
      volumes:
        - &job-volume {name: job, persistentVolumeClaim: {claimName: dboost-job}}
        - {name: config, configMap: {name: dboost}}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                exec:
                  command: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
                timeoutSeconds: 5
              resources: *small
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: dboost, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: worker
              image: *image
              args:  # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
                - dask
                - worker
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=8
                - --memory-limit=15GiB  # Below the pod's limit, which also counts the nanny's process.
                - --local-directory=/scratch
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              resources:
                requests: {cpu: "8", memory: 16Gi, ephemeral-storage: 100Gi}
                limits: {memory: 16Gi}
              volumeMounts:
                - {name: job, mountPath: /job}
                - {name: scratch, mountPath: /scratch}
          volumes:
            - *job-volume
            - {name: scratch, emptyDir: {}}  # The node's disk. With "medium: Memory", pages would take memory.
