# Counts words on a cluster that KubeRay makes for the job: kubectl apply -f kuberay-job.yaml
# Name your own image (Ray and raymr, the same on every pod), bucket and secret.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: wordcount
spec:
  entrypoint: raymr run wordcount s3://my-bucket/books/ -o s3://my-bucket/counts --workers 32
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head runs the driver and the coordinator, and no tasks.
      template:
        spec:
          containers:
            - name: head
              image: my-registry/raymr:0.1.0
              envFrom:
                - secretRef:
                    name: aws-keys # The driver's AWS_ variables travel with the job.
              resources:
                limits: { cpu: "2", memory: 8Gi }
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: my-registry/raymr:0.1.0
                resources:
                  limits: { cpu: "8", memory: 32Gi, ephemeral-storage: 100Gi }
