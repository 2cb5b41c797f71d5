FROM apache/superset:6.1.0
USER root
RUN uv pip install --python /app/.venv/bin/python 'trino[sqlalchemy]'
USER superset
COPY superset_config.py /app/pythonpath/
CMD superset db upgrade && superset init \
    && superset fab create-admin --username admin --password admin --email admin@localhost --firstname Local --lastname Admin \
    && exec /usr/bin/run-server.sh
