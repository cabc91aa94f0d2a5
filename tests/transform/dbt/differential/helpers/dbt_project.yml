name: helpers
