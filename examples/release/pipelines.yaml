# Four ordinary pipelines. Their steps only sleep and print, so they need no registry and no environment.
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: build
spec:
  params:
    - name: revision
  results:
    - {name: image, value: $(tasks.build-image.results.image)}
  tasks:
    - name: clone-repo
      taskSpec:
        steps:
          - {name: clone, image: "busybox:1", script: sleep 2}
    - name: build-image
      runAfter: [clone-repo]
      taskSpec:
        results:
          - name: image
        steps:
          - {name: compile, image: "busybox:1", script: sleep 5}
          - name: push
            image: busybox:1
            env: [{name: REVISION, value: $(params.revision)}]
            script: |
              digest=$(printf %s "$REVISION" | sha256sum | cut -c1-64)
              printf registry.example.com/myorg/myapp@sha256:%s "$digest" > $(results.image.path)
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: test
spec:
  params:
    - name: image
  tasks:
    - name: run-tests
      taskSpec:
        steps:
          - {name: install, image: "busybox:1", script: sleep 2}
          - {name: unit, image: "busybox:1", script: sleep 4}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: scan
spec:
  params:
    - name: image
  tasks:
    - name: scan-image
      taskSpec:
        steps:
          - {name: scan, image: "busybox:1", script: sleep 4}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: deploy
spec:
  params:
    - name: image
    - name: environment
  tasks:
    - name: deploy
      taskSpec:
        steps:
          - name: apply
            image: busybox:1
            command: [echo, deploying, $(params.image), to, $(params.environment)]
          - {name: wait-for-rollout, image: "busybox:1", script: sleep 3}
  finally: # runs also when the flow run is cancelled
    - name: clean-up
      taskSpec:
        steps:
          - {name: remove-canary, image: "busybox:1", script: sleep 1}
