# Each night, remove the decision record's days that are older than you must keep.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cron-job.yaml
