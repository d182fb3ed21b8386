FROM python:3.14-slim AS build
COPY requirements/image.txt /tmp/
RUN python -m venv /opt/probity && /opt/probity/bin/pip install --no-cache-dir -r /tmp/image.txt
COPY . /src
RUN /opt/probity/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.14-slim
COPY --from=build /opt/probity /opt/probity
ENV PATH=/opt/probity/bin:$PATH STATE_DIRECTORY=/var/lib/probity
# The ledger and the journal. Mount a named volume here, so that they outlive the container.
RUN install -d -m 0700 -o 10001 -g 10001 /var/lib/probity
VOLUME /var/lib/probity
# Mount a directory with probity.yaml here, or pass provider keys and PROBITY_API_KEY.
WORKDIR /etc/probity
USER 10001:10001
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["probity"]
CMD ["serve", "--host", "0.0.0.0", "--log-format", "json"]
