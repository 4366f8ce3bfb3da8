apiVersion: tablecast.dev/v1alpha1
kind: ReplicatedDataset
metadata:
  name: logistics
spec:
  source:
    urlSecretRef: {name: catalog-db, key: uri}
  tables:
    - name: stock
    - name: warehouses
    - name: zones
  bucket:
    url: s3://replicas/logistics
    region: us-east-1
    credentialsSecretRef: {name: catalog-bucket}
    readerCredentialsSecretRef: {name: catalog-bucket-read-only}
