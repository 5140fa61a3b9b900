marts:
  target: headrace
  outputs:
    headrace:
      type: postgres
      host: "{{ env_var('WAREHOUSE_HOST') }}"
      port: "{{ env_var('WAREHOUSE_PORT') | as_number }}"
      dbname: "{{ env_var('WAREHOUSE_DATABASE') }}"
      user: "{{ env_var('WAREHOUSE_USER') }}"
      password: "{{ env_var('WAREHOUSE_PASSWORD') }}"
      sslmode: "{{ env_var('WAREHOUSE_SSL_MODE') }}"
      schema: analytics
