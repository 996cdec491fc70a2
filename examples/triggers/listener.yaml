# An EventListener as a Flow's sink. The runs that it starts carry the event's chain, and so join the flow run.
apiVersion: triggers.tekton.dev/v1beta1
kind: EventListener
metadata:
  name: cdevents
spec:
  serviceAccountName: triggers # bound to Tekton Triggers' EventListener roles
  labelSelector: {matchLabels: {listener: cdevents}}
---
apiVersion: triggers.tekton.dev/v1beta1
kind: TriggerBinding
metadata:
  name: flow-context
spec:
  params:
    - {name: event-id, value: $(body.context.id)}
    - {name: chain-id, value: $(body.context.chainId)}
    - {name: flow-traceparent, value: $(body.customData.platform.traceparent)}
    - {name: flow-start-time, value: $(body.customData.platform.flow_start_time)}
    - {name: image, value: $(body.customData.image)}
---
apiVersion: triggers.tekton.dev/v1beta1
kind: Trigger
metadata:
  name: test
  labels: {listener: cdevents}
spec:
  interceptors:
    - ref: {name: cel}
      params:
        - name: filter
          value: body.context.type.startsWith('dev.cdevents.artifact.published.')
  bindings: [{ref: flow-context}]
  template:
    spec:
      params: [{name: event-id}, {name: chain-id}, {name: flow-traceparent}, {name: flow-start-time}, {name: image}]
      resourcetemplates:
        - apiVersion: tekton.dev/v1
          kind: PipelineRun
          metadata:
            name: test-$(tt.params.event-id) # so an event that is sent again starts nothing
          spec:
            pipelineRef: {name: test}
            params:
              - {name: chain-id, value: $(tt.params.chain-id)}
              - {name: flow-traceparent, value: $(tt.params.flow-traceparent)}
              - {name: flow-start-time, value: $(tt.params.flow-start-time)}
              - {name: image, value: $(tt.params.image)}
---
apiVersion: triggers.tekton.dev/v1beta1
kind: Trigger
metadata:
  name: deploy
  labels: {listener: cdevents}
spec:
  interceptors:
    - ref: {name: cel}
      params:
        - name: filter
          value: body.context.type.startsWith('dev.cdevents.testcaserun.finished.') && body.subject.content.outcome == 'success'
  bindings: [{ref: flow-context}]
  template:
    spec:
      params: [{name: event-id}, {name: chain-id}, {name: flow-traceparent}, {name: flow-start-time}, {name: image}]
      resourcetemplates:
        - apiVersion: tekton.dev/v1
          kind: PipelineRun
          metadata:
            name: deploy-$(tt.params.event-id) # so an event that is sent again starts nothing
          spec:
            pipelineRef: {name: deploy}
            params:
              - {name: chain-id, value: $(tt.params.chain-id)}
              - {name: flow-traceparent, value: $(tt.params.flow-traceparent)}
              - {name: flow-start-time, value: $(tt.params.flow-start-time)}
              - {name: image, value: $(tt.params.image)}
