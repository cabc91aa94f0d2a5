functions:
  - name: taxed
    config:
      enabled: "{{ (target.type == 'postgres') | as_bool }}"
    arguments: [{name: amount, data_type: bigint}]
    returns: {data_type: bigint}
