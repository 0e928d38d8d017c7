{{- .Files.Get "generated/manager/metrics.yaml" | replace "namespace: hangar-system" (printf "namespace: %q" .Release.Namespace) }}
