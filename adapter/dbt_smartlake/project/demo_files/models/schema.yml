sources:
  - name: crm
    tables:
      - name: customers
        description: The newest full extract of the customers. Each delivery replaces the file.
        external: {location: landing/customers.csv, file_format: csv}

models:
  - name: customers_history
    description: Every version of every customer, valid from valid_from until just before valid_to.
    data_tests:
      - smartlake_valid_history
