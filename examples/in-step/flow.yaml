# A deploy whose commands are spans, of an application whose own telemetry then names this delivery.
# Apply app.yaml, pipeline.yaml and this file beside the pipelines of ../myapp. Use it in place of that Flow.
apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata:
  name: myapp
spec:
  stages:
    - name: build
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: build}}
    - name: deploy
      environment: staging
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: roll-out}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
            taskRunTemplate: {serviceAccountName: myapp-deployer}
