"""A dbt project over the tables of a small shop, and the real dbt to run it on PostgreSQL."""

import os
import subprocess

from tests.support.postgres import PASSWORD
from tests.support.tools import tool

SOURCES = """
CREATE SCHEMA raw;
CREATE TABLE raw.orders (
    id bigint, customer_id bigint, total numeric, status text, placed_at date, synced_at date, note text
);
CREATE TABLE raw."Customers" (id bigint, "Full Name" text, country text, changed_at timestamp, fax text);
CREATE TABLE raw.payments (order_id bigint, amount numeric, method text, receipt text, terminal text);
"""
PROFILES = """
shop:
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
"""
FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "profiles.yml": PROFILES,
    "models/sources.yml": """
sources:
  - name: raw
    tables:
      - name: orders
      - {name: customers, identifier: Customers}
      - name: payments
        columns: [{name: receipt, data_tests: [not_null]}]
""",
    "models/stg_orders.sql": "select * from {{ source('raw', 'orders') }}",
    "models/paid.sql": """
{{ config(materialized='ephemeral') }}
select order_id, sum(AMOUNT) as paid from {{ source('raw', 'payments') }} where method <> 'test' group by 1
""",
    "models/revenue.sql": """
{{ config(materialized='table') }}
with orders as (select * from {{ ref('stg_orders') }} where status <> 'cancelled')
select c.country, c."Full Name" as name, sum(o.total) as revenue, sum(paid) as paid
from orders o
join {{ source('raw', 'customers') }} c on c.id = o.customer_id
left join {{ ref('paid') }} p on p.order_id = o.id
group by 1, name
order by revenue
""",
    "models/order_days.sql": """
{{ config(materialized='incremental', unique_key='id') }}
select id, placed_at from {{ ref('stg_orders') }}
{% if is_incremental() %} where synced_at >= (select max(placed_at) from {{ this }}) {% endif %}
""",
    "models/retired.sql": "{{ config(enabled=false) }} select note from {{ source('raw', 'orders') }}",
    "snapshots/customer_history.sql": """
{% snapshot customer_history %}
{{ config(target_schema='analytics', unique_key='id', strategy='timestamp', updated_at='changed_at') }}
select id, country, changed_at from {{ source('raw', 'customers') }}
{% endsnapshot %}
""",
}
NO_TRACKING = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def write_project(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def path_with_dbt():
    """A PATH on which a task finds `dbt`."""
    return f"{tool('dbt')}{os.pathsep}{os.environ['PATH']}"


def dbt(project, database, *arguments):
    """With the variables that a task gets for a Connection named `warehouse`."""
    config = database.spec()["config"] | {"password": PASSWORD, "ssl_mode": "prefer"}
    variables = {f"WAREHOUSE_{name.upper()}": str(value) for name, value in config.items()}
    env = {"PATH": path_with_dbt(), "HOME": str(project), **NO_TRACKING, **variables}
    done = subprocess.run(["dbt", *arguments], cwd=project, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
