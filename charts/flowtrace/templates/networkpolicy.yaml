{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowtrace.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "flowtrace.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port := list "intake" "admin" }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with get $.Values.networkPolicy (print $port "From") }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
