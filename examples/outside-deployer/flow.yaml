# A deployer outside Tekton, such as Argo CD, rolls the image out. It knows no chain, so its event joins by artifact.
apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata:
  name: myapp
spec:
  senders:
    - serviceAccount: {namespace: gitops, name: deployer}
  stages:
    - name: build
      trigger:
        pipelineRun:
          selector: {matchLabels: {tekton.dev/pipeline: build}}
    - name: staging # no `run`: the stage waits
      environment: staging
      timeout: 1h
      trigger:
        event:
          type: dev.cdevents.service.deployed
          filter: event.subject.content.environment.id == 'staging'
        correlate:
          incoming: event.subject.content.artifactId
          flow: purl(stages.build.results.image)
    - name: test
      environment: staging
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: test}
            params: [{name: image, value: "${{ stages.build.results.image }}"}]
