# Keeps the tables of catalog.sql in every pod labelled `tablecast.dev/dataset: catalog`.
apiVersion: tablecast.dev/v1alpha1
kind: ReplicatedDataset
metadata:
  name: catalog
spec:
  source:
    # A libpq connection string. Outside Kubernetes, TABLECAST_DATABASE_URL stands in for it.
    urlSecretRef: {name: catalog-db, key: uri}
  tables:
    - name: categories
    - name: products
      indexes:
        - {name: by_sku, columns: [sku]}
  bucket:
    # Outside Kubernetes a directory works too, as file:///absolute/path.
    url: s3://replicas/catalog
    region: us-east-1
    # Each Secret holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Pods get only the second.
    credentialsSecretRef: {name: catalog-bucket}
    readerCredentialsSecretRef: {name: catalog-bucket-read-only}
