#!/bin/sh
# A program with no retries, calling over HTTP and HTTPS.
while true; do
  for url in http://api:8080/items/7 https://api:8443/items/7; do
    curl --silent --output /dev/null --write-out "%{http_code} $url\n" "$url"
  done
  sleep 0.2
done
