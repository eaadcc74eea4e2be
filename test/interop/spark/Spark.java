import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.Executors;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.*;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.spark.sql.SparkSession;
import org.apache.thrift.TProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.*;

/**
 * Spark and a Hive Metastore, on loopback. Its arguments are a folder, and HDFS's settings as JSON. It prints its addresses
 * as JSON, then answers each request's SQL with rows as JSON, until its input ends.
 */
public class Spark {
  static final InetSocketAddress ANY_PORT = new InetSocketAddress("127.0.0.1", 0);
  static Map<String, String> site;
  static String metastore;
  static SparkSession spark;

  /** Hive's own launcher listens on every address. */
  static String serve(TProcessor processor, TTransportFactory transport) throws Exception {
    var socket = new TServerSocket(ANY_PORT);
    var server = new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(processor).transportFactory(transport));
    new Thread(server::serve).start();
    return "thrift://127.0.0.1:" + socket.getServerSocket().getLocalPort();
  }

  static TProcessor metastoreProcessor() throws Exception {
    System.setProperty("javax.jdo.option.ConnectionURL", "jdbc:derby:memory:metastore;create=true");
    System.setProperty("datanucleus.connectionPoolingType", "DBCP");
    var conf = new HiveConf();
    TxnDbUtil.prepDb(conf);
    site.forEach(conf::set);
    conf.set("hive.metastore.warehouse.dir", "hdfs://lake/test-warehouse");
    conf.set("hive.metastore.schema.verification", "false");
    conf.set("hive.metastore.disallow.incompatible.col.type.changes", "false");
    conf.set("datanucleus.schema.autoCreateAll", "true");
    return new TUGIBasedProcessor<>(RetryingHMSHandler.getProxy(conf, new HiveMetaStore.HMSHandler("lake", conf, false), false));
  }

  static synchronized SparkSession spark() {
    if (spark != null) return spark;
    var builder =
        SparkSession.builder()
            .master("local[1]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.sql.shuffle.partitions", "1")
            .config("spark.sql.codegen.wholeStage", "false")
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
            .config("spark.sql.catalog.hive", "org.apache.iceberg.spark.SparkCatalog")
            .config("spark.sql.catalog.hive.uri", metastore)
            .config("spark.sql.catalog.hive.cache-enabled", "false");
    site.forEach((key, value) -> builder.config("spark.hadoop." + key, value));
    return spark = builder.getOrCreate();
  }

  @SuppressWarnings("unchecked")
  public static void main(String[] args) throws Exception {
    var out = System.out;
    System.setOut(System.err);
    System.setProperty("derby.locks.deadlockTimeout", "1");
    site = new ObjectMapper().readValue(args[1], Map.class);
    var processor = metastoreProcessor();
    metastore = serve(processor, new TUGIContainingTransport.Factory());
    var withSasl = serve(processor, new TSaslServerTransport.Factory("GSSAPI", "hive", "localhost", Map.of(), callbacks -> {}));

    var control = HttpServer.create(ANY_PORT, 0);
    control.setExecutor(Executors.newCachedThreadPool());
    control.createContext(
        "/",
        exchange -> {
          String reply;
          int status = 200;
          try {
            var rows = spark().sql(new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8)).collectAsList();
            reply = String.join("\n", rows.stream().map(row -> row.json()).toList());
          } catch (Throwable error) {
            error.printStackTrace();
            reply = error.toString();
            status = 500;
          }
          exchange.sendResponseHeaders(status, 0);
          exchange.getResponseBody().write(reply.getBytes(StandardCharsets.UTF_8));
          exchange.close();
        });
    control.start();
    var sql = "http://127.0.0.1:" + control.getAddress().getPort();
    out.println(new ObjectMapper().writeValueAsString(Map.of("sql", sql, "metastore", metastore, "metastoreWithSasl", withSasl)));
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
