# Deploys what is published, and tells the Broker. The chart's `allowUrls` must cover the sink.
apiVersion: flowtrace.dev/v1alpha1
kind: Flow
metadata:
  name: myapp
  namespace: shop
spec:
  events:
    sinks:
      - url: http://broker-ingress.knative-eventing.svc.cluster.local/shop/default # the Broker's status.address.url
  stages:
    - name: deploy
      environment: dev
      trigger:
        event: {type: dev.cdevents.artifact.published}
      run:
        pipelineRun:
          spec:
            pipelineRef: {name: deploy}
            params: [{name: image, value: "${{ event.subject.id }}"}]
      emit:
        - type: dev.cdevents.service.deployed
          subjectId: myapp
          content: {artifactId: "${{ event.subject.id }}"}
