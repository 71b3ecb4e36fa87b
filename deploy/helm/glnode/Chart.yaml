apiVersion: v2
name: glnode
description: One site of a glnode fleet, which forecasts load and scales workloads ahead of it
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.26.0-0"
