apiVersion: v2
name: tablecast
description: Keeps a live, memory-mapped copy of PostgreSQL tables in every pod that asks for one
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
