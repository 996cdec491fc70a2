apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata: {name: bench}
spec:
  stages:
    - name: build
      trigger: {event: {type: dev.cdevents.change.merged}}
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: build}
            params: [{name: change, value: "${{ event.subject.id }}"}]
      emit:
        - type: dev.cdevents.artifact.published
          subjectId: "${{ purl(results.image) }}"
    - name: test
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: test}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
      emit:
        - type: dev.cdevents.testcaserun.finished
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
