# A Ray cluster with `lpel serve` on its head. Needs KubeRay 1.6 or later, and the Dockerfile's kuberay image.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lpel
spec:
  entrypoint: lpel serve --address auto --metrics-host 0.0.0.0 --jobs-folder /home/lpel/state/jobs --restarts 20
  shutdownAfterJobFinishes: true
  # How often a failed instance is started again, each time on a new cluster. The count is never reset.
  backoffLimit: 1000
  rayClusterSpec:
    # The release in the image. KubeRay refuses `authOptions` without it.
    rayVersion: "2.61.0"
    # KubeRay makes a Secret with a random token, and gives it to every Ray container and to the submitter.
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        dashboard-host: 0.0.0.0
        # The conductor has the head to itself.
        num-cpus: "0"
      template:
        metadata:
          labels: { app: lpel-head }
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            fsGroup: 1000
            # Otherwise each mount would open the folder of jobs to the group, and the server would refuse it.
            fsGroupChangePolicy: OnRootMismatch
          volumes:
            - { name: state, persistentVolumeClaim: { claimName: lpel-state } }
          containers:
            - name: ray-head
              image: &image ralpel-kuberay:0.1.0
              env: &environment
                - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
              volumeMounts:
                - { name: state, mountPath: /home/lpel/state }
              ports:
                - { name: gcs-server, containerPort: 6379 }
                - { name: dashboard, containerPort: 8265 }
                - { name: lpel-metrics, containerPort: 9464 }
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { cpu: "2", memory: 4Gi }
    workerGroupSpecs:
      - groupName: cores
        replicas: 2
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *unprivileged
            containers:
              - name: ray-worker
                image: *image
                env: *environment
                resources:
                  requests: { cpu: "4", memory: 4Gi }
                  limits: { cpu: "4", memory: 4Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: lpel-metrics
spec:
  selector: { app: lpel-head }
  ports:
    - { name: metrics, port: 9464, targetPort: lpel-metrics }
---
# The detached jobs, and room for their checkpoints. It outlasts each cluster.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lpel-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
