# Three ordinary pipelines. Their steps only sleep, so they run on any cluster that has Tekton.
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: build
spec:
  params:
    - {name: revision, default: abc123}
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
            script: |
              sleep 2
              digest=$(echo myapp | sha256sum | cut -c1-64)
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
    - name: clone-repo
      taskSpec:
        steps:
          - {name: clone, image: "busybox:1", script: sleep 2}
    - name: run-tests
      runAfter: [clone-repo]
      taskSpec:
        steps:
          - {name: install, image: "busybox:1", script: sleep 2}
          - {name: unit, image: "busybox:1", script: sleep 4}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: deploy
spec:
  params:
    - name: image
    - {name: environment, default: dev}
  tasks:
    - name: deploy
      taskSpec:
        steps:
          - {name: apply, image: "busybox:1", script: sleep 1}
          - {name: wait-for-rollout, image: "busybox:1", script: sleep 3}
