# The Flow starts test, whose Trigger is deleted. Triggers still starts deploy.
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
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: test}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
      emit:
        - type: dev.cdevents.testcaserun.finished
          customData: {image: "${{ stages.build.results.image }}"}
    - name: deploy
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: deploy}}
