# Build, test and deploy as one flow. None of the three pipelines knows about it.
apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata:
  name: myapp
spec:
  stages:
    - name: build
      trigger:
        pipelineRun: # a run that somebody else creates
          selector: {matchLabels: {tekton.dev/pipeline: build}}
      emit:
        - type: dev.cdevents.artifact.published
          subjectId: "${{ purl(results.image) }}"
    - name: test
      trigger:
        event: {type: dev.cdevents.artifact.published}
      run:
        pipelineRun:
          spec: # any PipelineRun spec
            pipelineRef: {name: test}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
      emit:
        - type: dev.cdevents.testcaserun.finished
          outcomes: [Success, Failure] # default: [Success]
    - name: deploy
      environment: dev
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: deploy}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
      emit:
        - type: dev.cdevents.service.deployed
          subjectId: myapp
          content: {artifactId: "${{ purl(stages.build.results.image) }}"}
