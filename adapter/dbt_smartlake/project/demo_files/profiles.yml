smartlake_demo:
  target: dev
  outputs:
    dev:
      type: smartlake
      schema: shop
      path: lake # tables land in lake/shop/<table>
      threads: 2
