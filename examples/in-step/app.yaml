# The application, and an account that may update it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: myapp
spec:
  selector:
    matchLabels: {app: myapp}
  template:
    metadata:
      labels: {app: myapp}
    spec:
      containers:
        - name: app
          image: registry.example.com/myorg/myapp:first
          env:
            # The roll-out pipeline sets these two.
            - {name: CHAIN_ID, value: unknown}
            - {name: ENVIRONMENT, value: unknown}
            # Kubernetes fills in $(…), and an OpenTelemetry SDK puts the result on all that it sends.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: platform.chain_id=$(CHAIN_ID),deployment.environment.name=$(ENVIRONMENT)
            - {name: OTEL_SERVICE_NAME, value: myapp}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: myapp-deployer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: myapp-deployer
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [myapp]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: myapp-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: myapp-deployer}
subjects:
  - {kind: ServiceAccount, name: myapp-deployer}
