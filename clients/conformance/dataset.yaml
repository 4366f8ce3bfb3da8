apiVersion: tablecast.dev/v1alpha1
kind: ReplicatedDataset
metadata: {name: live}
spec:
  tables:
    - name: kinds
    - name: stock
      indexes:
        - {name: by_bin, columns: [bin]}
        - {name: by_level, columns: [n, bin]}
    - name: 'shop."Order Lines"'
    - name: by_text
    - name: by_uuid
    - name: by_decimal
    - name: by_numeric
    - name: by_many
    - name: accounts
    - name: ledger
    - name: churn
  bucket: {url: "BUCKET"}
