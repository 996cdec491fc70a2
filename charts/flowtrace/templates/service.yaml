apiVersion: v1
kind: Service
metadata:
  {{- include "flowtrace.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "flowtrace.selectorLabels" . | nindent 4 }}
  ports:
    - name: intake
      port: {{ .Values.intake.port }}
      targetPort: intake
      appProtocol: {{ if .Values.intake.tlsSecret }}https{{ else }}http{{ end }}
    - name: admin
      port: {{ .Values.admin.port }}
      targetPort: admin
      appProtocol: http
