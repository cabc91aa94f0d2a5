packages: [{local: ../../helpers}]
