apiVersion: tablecast.dev/v1alpha1
kind: ReplicatedDataset
metadata:
  name: storefront
spec:
  source:
    urlSecretRef: {name: storefront-db, key: uri}
  tables:
    - name: attributes
    - name: brands
    - name: categories
    - name: images
    - name: offers
    - name: product_attributes
    - name: products
    - name: reviews
    - name: variants
  bucket:
    url: s3://replicas/storefront
    region: us-east-1
    credentialsSecretRef: {name: catalog-bucket}
    readerCredentialsSecretRef: {name: catalog-bucket-read-only}
