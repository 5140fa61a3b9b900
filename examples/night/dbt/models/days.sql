{{ config(materialized='table') }}

with asked as (
    select order_id, count(*) as tickets from {{ source('raw', 'tickets') }} group by order_id
)
select o.placed_on, sum(o.total) as revenue, coalesce(sum(asked.tickets), 0) as tickets
from {{ source('raw', 'orders') }} o
left join asked on asked.order_id = o.id
group by o.placed_on
