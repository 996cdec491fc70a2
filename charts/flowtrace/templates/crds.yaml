{{- /* Templates, since Helm never upgrades a chart's crds/ folder. Kept on uninstall, since they hold users' data. */}}
{{- if and .Values.clusterResources .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $ours := dict "labels" (include "flowtrace.labels" $ | fromYaml) "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $crd "metadata" (merge $ours $crd.metadata) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
