apiVersion: v2
name: guardband
description: Watches a deployed model's constraints, proves violations, and pages, retrains or stops it.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
