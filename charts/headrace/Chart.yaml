apiVersion: v2
name: headrace
description: A Kubernetes operator and engine for data pipelines
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [data, pipelines, operator]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
