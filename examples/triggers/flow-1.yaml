# The Flow sends the events in place of the shell helpers. Triggers still starts test and deploy.
apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata:
  name: myapp
spec:
  events:
    sinks: [{url: "http://el-cdevents.shop.svc:8080"}]
  stages:
    - name: build
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: build}}
      emit:
        - type: dev.cdevents.artifact.published
          subjectId: "${{ purl(results.image) }}"
          customData: {image: "${{ results.image }}"}
    - name: test
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: test}}
      emit:
        - type: dev.cdevents.testcaserun.finished
          customData: {image: "${{ stages.build.results.image }}"}
    - name: deploy
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: deploy}}
