import com.sun.net.httpserver.HttpServer;
import java.io.*;
import java.net.InetSocketAddress;
import java.nio.file.*;
import java.sql.DriverManager;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.fs.http.server.HttpFSServerWebServer;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hive.metastore.*;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.security.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.ProxyUsers;
import org.apache.thrift.TProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.*;

/**
 * HDFS with an active and a standby name node, on loopback. Its argument is a folder. It prints its addresses as JSON, and
 * runs until its input ends. `/failover` swaps the name nodes; `/httpfs`, and `/hive` with a JDBC URL, start those.
 * If the site files in the folder ask for Kerberos, all of them use it, and `/secured-hive` takes the place of `/hive`.
 */
public class Hadoop {
  static final InetSocketAddress ANY_PORT = new InetSocketAddress("127.0.0.1", 0);
  static final String USER = System.getProperty("user.name");
  /** By default, closing a file often sleeps for 400 ms. */
  static final Map<String, String> QUICK_CLOSE =
      Map.of(
          "dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "10",
          "dfs.client.block.write.locateFollowingBlock.retries", "12");
  /** What a client needs to find the name nodes. */
  static final Map<String, String> SITE = new HashMap<>();

  static String folder;
  static MiniDFSCluster hdfs;
  static int active;
  static String httpFs;

  static void startHdfs() throws Exception {
    var conf = new Configuration();
    conf.set("dfs.ls.limit", "5");
    conf.set("dfs.blocksize", "4m");
    QUICK_CLOSE.forEach(conf::set);
    conf.set("hadoop.proxyuser." + USER + ".hosts", "127.0.0.1");
    conf.set("hadoop.proxyuser." + USER + ".users", "*");
    var builder = new MiniDFSCluster.Builder(conf, new File(folder, "hdfs"));
    hdfs = builder.nnTopology(MiniDFSNNTopology.simpleHATopology()).numDataNodes(1).build();
    hdfs.waitActive();
    hdfs.transitionToActive(active);
    if (UserGroupInformation.isSecurityEnabled()) {
      // Only etl may write, but for three folders.
      var files = hdfs.getFileSystem(active);
      files.setOwner(new org.apache.hadoop.fs.Path("/"), "etl", null);
      for (var name : List.of("/shared", "/managed", "/external"))
        org.apache.hadoop.fs.FileSystem.mkdirs(files, new org.apache.hadoop.fs.Path(name), FsPermission.getDirDefault());
      for (var key : List.of("hadoop.security.authentication", "dfs.namenode.kerberos.principal", "dfs.data.transfer.protection"))
        SITE.put(key, conf.get(key));
    }
    SITE.put("fs.defaultFS", "hdfs://lake");
    SITE.put("dfs.replication", "1");
    SITE.putAll(QUICK_CLOSE);
    SITE.put("dfs.nameservices", "lake");
    SITE.put("dfs.ha.namenodes.lake", "0,1");
    for (int node = 0; node < 2; node++)
      SITE.put("dfs.namenode.rpc-address.lake." + node, "127.0.0.1:" + hdfs.getNameNodePort(node));
    SITE.put(
        "dfs.client.failover.proxy.provider.lake",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
  }

  static void writeSite(Path file, Map<String, String> settings) throws IOException {
    var conf = new Configuration(false);
    settings.forEach(conf::set);
    try (var out = Files.newOutputStream(file)) {
      conf.writeXml(out);
    }
  }

  static Map<String, String> httpFsSecurity(Configuration conf) {
    if (!UserGroupInformation.isSecurityEnabled()) return Map.of();
    var tokenSeconds = conf.getLong("dfs.namenode.delegation.token.renew-interval", 0) / 1000;
    return Map.of(
        "httpfs.authentication.type", "kerberos",
        "httpfs.authentication.kerberos.principal", conf.get("dfs.web.authentication.kerberos.principal"),
        "httpfs.authentication.kerberos.keytab", conf.get("dfs.namenode.keytab.file"),
        "httpfs.authentication.delegation-token.renew-interval.sec", String.valueOf(tokenSeconds),
        "httpfs.hadoop.authentication.type", "kerberos",
        "httpfs.hadoop.authentication.kerberos.principal", conf.get("dfs.namenode.kerberos.principal"),
        "httpfs.hadoop.authentication.kerberos.keytab", conf.get("dfs.namenode.keytab.file"));
  }

  static String startHttpFs() throws Exception {
    var home = Files.createTempDirectory(Path.of(folder), "httpfs");
    for (var kind : List.of("home", "config", "log", "temp")) System.setProperty("httpfs." + kind + ".dir", home.toString());
    writeSite(home.resolve("core-site.xml"), SITE);
    writeSite(home.resolve("httpfs-site.xml"), httpFsSecurity(hdfs.getConfiguration(0)));
    var conf = new Configuration();
    conf.set("httpfs.http.hostname", "127.0.0.1");
    conf.set("httpfs.http.port", "0");
    var constructor = HttpFSServerWebServer.class.getDeclaredConstructor(Configuration.class, Configuration.class);
    constructor.setAccessible(true);
    var server = constructor.newInstance(conf, new Configuration(false));
    server.start();
    // HttpFS has just replaced these rules, which the whole JVM shares.
    ProxyUsers.refreshSuperUserGroupsConfiguration(hdfs.getConfiguration(0));
    return "http://127.0.0.1:" + server.getUrl().getPort();
  }

  /** On PostgreSQL, since Hive 4's locks deadlock in Derby. */
  static IHMSHandler hiveHandler(String url) throws Exception {
    var jar = Path.of(HMSHandler.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    var archive = jar.toString().replaceFirst("\\.jar$", "-bin.tar.gz");
    var tar = new ProcessBuilder("tar", "-xzOf", archive, "--wildcards", "*/postgres/hive-schema-4.0.0.postgres.sql").start();
    try (var database = DriverManager.getConnection(url, "tester", "")) {
      database.createStatement().execute(new String(tar.getInputStream().readAllBytes()));
    }
    var conf = MetastoreConf.newMetastoreConf();
    SITE.forEach(conf::set);
    conf.set("javax.jdo.option.ConnectionURL", url);
    conf.set("javax.jdo.option.ConnectionDriverName", "org.postgresql.Driver");
    conf.set("javax.jdo.option.ConnectionUserName", "tester");
    conf.set("metastore.warehouse.dir", "hdfs://lake/managed");
    conf.set("metastore.warehouse.external.dir", "hdfs://lake/external");
    conf.set("metastore.disallow.incompatible.col.type.changes", "false");
    // The defaults of these two are classes of Hive's query engine.
    conf.set("metastore.expression.proxy", DefaultPartitionExpressionProxy.class.getName());
    conf.set("metastore.task.threads.always", "org.apache.hadoop.hive.metastore.events.EventCleanerTask");
    return HMSHandlerProxyFactory.getProxy(conf, new HMSHandler("lake", conf), false);
  }

  /** Hive's own launcher listens on every address. */
  static String serve(TServerSocket socket, TProcessor processor, TTransportFactory transport) {
    var args = new TThreadPoolServer.Args(socket).processor(processor).transportFactory(transport);
    new Thread(new TThreadPoolServer(args)::serve).start();
    return "thrift://127.0.0.1:" + socket.getServerSocket().getLocalPort();
  }

  static String servePlainly(TServerSocket socket, IHMSHandler handler) throws Exception {
    return serve(socket, new TUGIBasedProcessor<>(handler), new TUGIContainingTransport.Factory());
  }

  static TServerSocket tlsSocket() throws Exception {
    var keys = new TSSLTransportFactory.TSSLTransportParameters();
    keys.setKeyStore(folder + "/server.p12", "keystore", "SunX509", "PKCS12");
    return TSSLTransportFactory.getServerSocket(0, 0, ANY_PORT.getAddress(), keys);
  }

  /** One metastore behind several ports, each put together as Hive's launcher would. */
  static String startSecuredHive(String url) throws Exception {
    var conf = hdfs.getConfiguration(0);
    var principal = conf.get("dfs.namenode.kerberos.principal");
    var bridge = HadoopThriftAuthBridge.getBridge().createServer(conf.get("dfs.namenode.keytab.file"), principal, "");
    var handler = hiveHandler(url);
    var processor = bridge.wrapProcessor(new org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore.Processor<>(handler));
    var addresses = new HashMap<String, String>();
    for (var offer : List.of("auth", "auth-int", "auth-conf", "auth,auth-int,auth-conf", "tls")) {
      var isTls = offer.equals("tls");
      var sasl = Map.of("javax.security.sasl.qop", isTls ? "auth" : offer, "javax.security.sasl.server.authentication", "true");
      addresses.put(offer, serve(isTls ? tlsSocket() : new TServerSocket(ANY_PORT), processor, bridge.createTransportFactory(sasl)));
    }
    addresses.put("tls-only", servePlainly(tlsSocket(), handler));
    return new com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(addresses);
  }

  static String answer(String path, String body) throws Exception {
    if (path.equals("/httpfs")) return httpFs != null ? httpFs : (httpFs = startHttpFs());
    if (path.equals("/hive")) return servePlainly(new TServerSocket(ANY_PORT), hiveHandler(body));
    if (path.equals("/secured-hive")) return startSecuredHive(body);
    hdfs.transitionToStandby(active);
    hdfs.transitionToActive(active = 1 - active);
    return "";
  }

  static String urlOf(org.apache.hadoop.hdfs.server.namenode.NameNode node) {
    if (UserGroupInformation.isSecurityEnabled()) return "https://127.0.0.1:" + node.getHttpsAddress().getPort();
    return "http://127.0.0.1:" + node.getHttpAddress().getPort();
  }

  public static void main(String[] args) throws Exception {
    var out = System.out;
    System.setOut(System.err);
    folder = args[0];
    startHdfs();
    var control = HttpServer.create(ANY_PORT, 0);
    control.createContext(
        "/",
        exchange -> {
          var reply = new ByteArrayOutputStream();
          int status = 200;
          try {
            var body = new String(exchange.getRequestBody().readAllBytes());
            reply.write(answer(exchange.getRequestURI().getPath(), body).getBytes());
          } catch (Throwable error) {
            error.printStackTrace(new PrintStream(reply));
            status = 500;
          }
          exchange.sendResponseHeaders(status, 0);
          reply.writeTo(exchange.getResponseBody());
          exchange.close();
        });
    control.start();
    var nodes = List.of(hdfs.getNameNode(0), hdfs.getNameNode(1));
    var addresses =
        Map.of(
            "control", "http://127.0.0.1:" + control.getAddress().getPort(),
            "nameNodes", nodes.stream().map(Hadoop::urlOf).toList(),
            "site", SITE);
    out.println(new com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(addresses));
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
