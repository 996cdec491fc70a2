# Delivers the CDEvents of the Broker `default` to the Flows of the namespace `shop`.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: flowtrace
  namespace: shop
spec:
  broker: default
  filters:
    - prefix: {type: dev.cdevents}
  subscriber:
    uri: http://flowtrace.flowtrace-system.svc:8080/events/shop
    # With Knative's `authentication-oidc` feature, the Trigger shows a token of a service account of `shop`.
    audience: flowtrace
  delivery:
    retry: 10
    backoffPolicy: exponential
    backoffDelay: PT1S
