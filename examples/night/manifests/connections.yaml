apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: shop}
spec:
  type: postgres
  config: {host: 127.0.0.1, port: 5432, database: shop, user: postgres}
  secrets:
    password: {name: postgres, key: password}
---
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: warehouse}
spec:
  type: postgres
  config: {host: 127.0.0.1, port: 5432, database: warehouse, user: postgres}
  secrets:
    password: {name: postgres, key: password}
---
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: helpdesk}
spec:
  type: http
  config:
    url: http://127.0.0.1:8099/api
    oauth2: {tokenUrl: "http://127.0.0.1:8099/token", grant: ClientCredentials, clientId: headrace}
  secrets:
    clientSecret: {name: helpdesk, key: secret}
