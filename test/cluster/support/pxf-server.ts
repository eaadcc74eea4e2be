/** The article's `iceberg_server`, aimed at a gateway. */
export const createIcebergServer = (lake, { host, port }) =>
  lake.psql(`
    DROP EXTENSION IF EXISTS pxf_fdw CASCADE; CREATE EXTENSION pxf_fdw;
    CREATE FOREIGN DATA WRAPPER iceberg_pxf_fdw HANDLER pxf_fdw_handler VALIDATOR pxf_fdw_validator
      OPTIONS (protocol 'iceberg', mpp_execute 'all segments');
    CREATE SERVER iceberg_server FOREIGN DATA WRAPPER iceberg_pxf_fdw OPTIONS (pxf_host '${host}', pxf_port '${port}');
    CREATE USER MAPPING FOR PUBLIC SERVER iceberg_server`);
