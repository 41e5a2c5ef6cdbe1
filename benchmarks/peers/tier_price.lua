wrk.method = "POST"
wrk.body = '{"arguments":{"quantity":1}}'
