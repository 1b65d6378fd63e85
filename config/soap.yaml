# yaml-language-server: $schema=outrigger.schema.json
# Every SOAP call is a POST, so the routes say which operations only read, and which must not be saved twice.
# SOAP 1.2 puts the action in another header: write `when: {Content-Type: "*CreateOrder*"}` there.
hosts:
  erp.example.com:
    api: soap
    timeouts: {total: 25s}                               # for a program that gives up after 30 s
    routes:
      - match: POST /soap
        when: {SOAPAction: ["*GetStock", "*GetOrder"]}   # only operations that change nothing
        retry: {methods: [POST]}
      - match: POST /soap
        when: {SOAPAction: "*CreateOrder"}
        reference: {xml: OrderNo}
        once: true
