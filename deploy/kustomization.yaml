# Create the Secret `probity` with REDIS_URL and the keys that config/probity.yaml names, set the image
# to one that you built, then: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
images:
  - {name: probity, newName: probity, newTag: 0.2.0}
configMapGenerator:
  - name: probity
    # List each calibration file that probity.yaml names. All are mounted in one directory, and are updated together.
    # Above 256 KiB in total, apply with --server-side. A ConfigMap holds at most 1 MiB.
    files:
      - config/probity.yaml
      - config/auto.calibration.json
    # A stable name, so that a change is reloaded in place and restarts nothing.
    options: {disableNameSuffixHash: true}
