select {{ helpers.fee() }} as fee
